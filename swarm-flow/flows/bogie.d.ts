// Types for Bogie's flows. `bogie flow new` writes this file; editors use it, and Bogie itself does not.

declare module "bogie" {
  export type Schema = Record<string, unknown>;
  /** Seconds, or a time such as "10m". */
  export type Duration = number | string;

  export interface InWorktree {
    /** The worktree that the step worked in, if it had one. */
    worktree?: string;
    /** The changes in that worktree, up to 32 KiB. */
    diff?: string;
  }
  export interface Failure {
    ok: false;
    status: "failed" | "blocked" | "exhausted" | "interrupted" | "conflict";
    reason: string;
  }
  export type Outcome<T = string> = ({ ok: true; value: T } | Failure) & InWorktree;

  export interface AgentOptions {
    role?: string;
    /** PROVIDER/NAME. */
    model?: string;
    /** The answer is JSON that fits this. */
    schema?: Schema;
    label?: string;
    /** Commands that must pass before the agent may finish. */
    check?: string | string[];
    /** What a judge must find true before the agent may finish. */
    goal?: string;
    timeout?: Duration;
    maxTurns?: number;
    /** `true` for a new worktree, or the outcome of a step whose worktree to use. */
    worktree?: boolean | InWorktree;
    /** Agents of one team share a task board and messages. */
    team?: { name: string; member: string };
    /** An ACP or A2A agent, by its name in your configuration. It takes no model, check, goal, maxTurns or team. */
    outside?: string;
  }

  export interface ExecOptions {
    label?: string;
    timeout?: Duration;
    worktree?: boolean | InWorktree;
    /** Run it again if a crash cut it off, instead of giving the status "interrupted". */
    repeatable?: boolean;
  }

  export interface Session {
    ask<T = string>(prompt: string, options?: AgentOptions): Promise<Outcome<T>>;
    /** Another session that remembers the same. */
    fork(): Session;
    /** Has what it remembers summarised before its next answer. */
    compact(): Promise<void>;
  }

  export interface Amount {
    tokens: number;
    /** Dollars. */
    cost: number;
  }

  type Stage<In, Out, Item> = (value: In, item: Item, index: number) => Out | Promise<Out>;

  export interface Wf {
    agent<T = string>(prompt: string, options?: AgentOptions): Promise<Outcome<T>>;
    agentSession(options?: AgentOptions): Session;
    /** Results come in the order of the functions. */
    parallel<T>(tasks: Array<() => T | Promise<T>>, options?: { limit?: number }): Promise<T[]>;
    /** Each item moves on as soon as it is ready. */
    pipeline<I, A>(items: I[], a: Stage<I, A, I>): Promise<A[]>;
    pipeline<I, A, B>(items: I[], a: Stage<I, A, I>, b: Stage<A, B, I>): Promise<B[]>;
    pipeline<I, A, B, C>(items: I[], a: Stage<I, A, I>, b: Stage<A, B, I>, c: Stage<B, C, I>): Promise<C[]>;
    pipeline<I>(items: I[], ...stages: Array<Stage<never, unknown, I>>): Promise<unknown[]>;
    /** The values of the outcomes that succeeded. */
    compact<T>(outcomes: Array<Outcome<T>>): T[];
    /** Holds the steps of the `wf` that `body` gets within `limits`. */
    budget<T>(limits: Partial<Amount>, body: (wf: Wf) => T | Promise<T>): Promise<T>;
    spent(): Amount;
    remaining(): Amount;
    human<T = string>(question: string, options?: { options?: string[]; schema?: Schema }): Promise<T>;
    gate(question: string): Promise<{ decision: "accept" | "reject" | "revise"; comments: string }>;
    /** A line for bash, or a program and its arguments, which are quoted for you. */
    exec(command: string | string[], options?: ExecOptions): Promise<Outcome & { code?: number; output?: string }>;
    /** The value is the files that changed. A conflict changes none. */
    merge(from: InWorktree): Promise<Outcome<string[]> & { conflicts?: string[] }>;
    flow<T = unknown>(nameOrPath: string, args?: unknown): Promise<Outcome<T>>;
    /** Names the steps that follow, or those of `body`. */
    phase(name: string): void;
    phase<T>(name: string, body: (wf: Wf) => T): T;
    log(...parts: unknown[]): void;
    /** Ends the flow as blocked. */
    stop(reason: string): never;
  }

  export interface Flow<Args, Result> {
    meta?: { name?: string; description?: string; group?: string; input?: Schema };
    /** Makes the input from the words after `--`, and from --check and --goal. */
    prepare?(given: { argv: string[]; check?: string; goal?: string }): Args | Promise<Args>;
    /** Names the run, unless --id does. */
    id?(args: Args): string;
    run(wf: Wf, args: Args): Promise<Result>;
    /** The result for a terminal. */
    present?(result: Result, args: Args): string;
    /** Markdown for the run's report. */
    report?(result: Result, args: Args): string;
  }

  export function defineFlow<Args, Result>(flow: Flow<Args, Result>): Flow<Args, Result>;
}
