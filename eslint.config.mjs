import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  // A flow is one file with no project around it, so this is how an editor finds its types.
  { rules: { "@typescript-eslint/triple-slash-reference": "off" } },
  // tsc checks these files, and knows the names that a browser and Node provide.
  { files: ["cli/**"], rules: { "no-undef": "off" } },
  // pnpm loads this file as CommonJS.
  { files: ["**/*.cjs"], rules: { "no-undef": "off", "@typescript-eslint/no-require-imports": "off" } },
];
