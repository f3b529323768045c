// pnpm loads this file in a sandbox that gives it another store than the user"s, which it cannot write to.
//
// pnpm records its store in node_modules, and refuses to work there with any other. The packages in node_modules do
// not depend on the store. So pnpm is made to accept the record, and the record goes on naming the user"s store.
const fs = require("node:fs");
const path = require("node:path");

const own = process.env.npm_config_store_dir;
const users = process.env.BOGIE_USERS_PNPM_STORE;

// pnpm compares the two folders, which end in the version of the store"s format, with this function.
const { relative } = path;
path.relative = (from, to) =>
  path.dirname(to) === own && path.basename(from) === path.basename(to) ? "" : relative(from, to);

process.on("exit", () => {
  for (let folder = process.cwd(); folder !== path.dirname(folder); folder = path.dirname(folder)) {
    const record = path.join(folder, "node_modules", ".modules.yaml");
    try {
      const text = fs.readFileSync(record, "utf8");
      if (text.includes(own)) fs.writeFileSync(record, text.replace(own, () => users));
    } catch {
      // Most folders above a project have no record.
    }
  }
});

// With any `hooks` here, pnpm would put a checksum in the lock file.
module.exports = {};
