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
    status: "failed" | "blocked" | "exhausted" | "interrupted" | "conflict" | "waiting" | "cancelled";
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
    /** Each check must pass the user's policy first. Set it for checks that a model wrote. */
    guardChecks?: boolean;
    /** What a judge must find true before the agent may finish. */
    goal?: string;
    /** The agent gets `finish`, and so can end as blocked, although it has no check and no goal. */
    mayBlock?: boolean;
    timeout?: Duration;
    maxTurns?: number;
    /** `true` for a new worktree, or the outcome of a step whose worktree to use. */
    worktree?: boolean | InWorktree;
    /** Agents of one team share a task board and messages. */
    team?: { name: string; member: string };
    /** An ACP or A2A agent, by its name in your configuration. It takes no model, check, goal, maxTurns or team. */
    outside?: string;
    /** The `step` of an earlier outcome, whose agent's context this one goes on from. */
    continues?: string;
  }

  export type FlowOptions = Pick<AgentOptions, "label" | "check" | "guardChecks" | "goal" | "worktree">;

  export interface Proof {
    by: "check" | "judge";
    subject: string;
    passed: boolean;
    /** The end of the output of a check that failed, or the judge's reason. */
    detail: string;
    finding: "proven" | "unproven" | "altered" | "failing" | null;
    reason?: string;
  }
  export interface Question {
    step: string;
    text: string;
  }
  /** What the outcome of an agent or a flow has besides, in an attempt. */
  export interface InAttempt {
    step?: string;
    evidence?: "check" | "judge";
    proofs?: Proof[];
    /** The limit that it reached. At "tokens" or "cost" it has not ended, and goes on when the attempt is made again. */
    limit?: "tokens" | "cost" | "turns" | "time" | "attempts" | "agents";
    /** What an agent that has finished as blocked says that it needs. */
    obstacle?: string;
    /** The question at which it stopped. It goes on when the attempt is made again with an answer. */
    question?: Question;
  }

  export interface Backlog {
    version: string;
    /** The items that are not ticked. */
    items: BacklogItem[];
    /** What people have said about parked items. With no text, the item is to be tried again. */
    replies: Array<{ key: string; text: string | null }>;
    /** The text of --plan. */
    spec: string | null;
    /** Changes whenever that text does. */
    spec_version: string | null;
    /** False until a plan's backlog is written. */
    exists: boolean;
    options: {
      jobs: number;
      batch: number;
      audits: number;
      flow: string | null;
      into: string | null;
      item_cost: number | null;
      pr: boolean;
      plan_only: boolean;
      checks: string[];
      goal: string | null;
    };
  }
  export interface BacklogItem {
    key: string;
    /** Changes whenever the title, the text or the checks do. */
    version: string;
    title: string;
    text: string;
    checks: string[];
    /** The keys of other items. */
    after: string[];
    retires: string[];
    issue: number | null;
  }
  export interface NewItem {
    title: string;
    text: string;
    check: string;
    /** The titles of other items. */
    after: string[];
  }

  export interface Change {
    files: number;
    added: number;
    removed: number;
  }
  /** Where an item stands. The run's report shows all of it but `state`, which is the flow's own. */
  export interface Item<State = unknown> {
    key: string;
    title: string;
    status: "pending" | "running" | "queued" | "parked" | "complete" | "dropped";
    reason?: string | null;
    warning?: string | null;
    question?: Question | null;
    summary?: string | null;
    evidence?: "none" | "check" | "judge";
    proofs?: Proof[];
    change?: Change | null;
    branch?: string | null;
    commit?: string | null;
    pull_request?: string | null;
    state: State;
  }

  /** Steps on the user's repository, for a run that has a backlog. Commits are given by their ids. */
  export interface Git {
    /** The tip of --into, which is made if need be, or else the commit that the run starts from. */
    head(): Promise<Outcome>;
    /** A new worktree. The changes of `apply` are then made to its files, and the value is those that conflict. */
    checkout(options: { commit: string; apply?: string[] }): Promise<Outcome<string[]>>;
    /**
     * Puts a checkout's changes on a branch under bogie/ or bogie-failed/, as one commit. With no change there is no
     * value. A branch that is not `owner`'s is left alone, and `branch` in the outcome names the one that was used.
     * `ignored` has the files and folders that were written and that git ignores, and `folder` is where they are kept.
     * If there are any, `checks` run on the commit, and the checkout stays unless they pass. `clean` is their outcome.
     */
    commit(options: { worktree: string; branch: string; owner: string; message: string; checks?: string[] }): Promise<
      Outcome<string | undefined> & {
        branch?: string;
        change?: Change;
        markers?: string[];
        ignored?: string[];
        folder?: string | null;
        clean?: (Outcome & { failed?: string; output?: string }) | null;
      }
    >;
    /** A commit with the changes of `commits` on top of `onto`. With `merge`, they are its parents too. */
    combine(options: { onto: string; commits: string[]; message: string; merge?: boolean }): Promise<
      Outcome & { conflicts?: string[] }
    >;
    /** Runs `checks` on a clean checkout, up to the first that fails. `seconds` is how long they took. */
    check(options: { commit: string; checks: string[] }): Promise<
      Outcome & { failed?: string; output?: string; seconds?: number }
    >;
    /** Moves --into to `commit`, unless it has that. The status is "conflict" if its tip is not that commit's parent. */
    land(options: { commit: string }): Promise<Outcome>;
    /** Those of `commits` that --into lacks. */
    missing(options: { commits: string[] }): Promise<Outcome<string[]>>;
    /** Deletes a branch that `commit` made for `owner`, unless someone has moved it or checked it out. */
    deleteBranch(options: { branch: string; owner: string }): Promise<Outcome<undefined>>;
    /** Under --pr, pushes a branch of this run's and gives the address of its draft pull request. */
    pullRequest(options: { branch: string; title: string; body: string; base?: string }): Promise<Outcome>;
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
    agent<T = string>(prompt: string, options?: AgentOptions): Promise<Outcome<T> & InAttempt>;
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
    /** Set `lastRound` if the flow will end on `revise`, so that the person is told before they send the work back. */
    gate(
      question: string,
      options?: { lastRound?: boolean },
    ): Promise<{ decision: "accept" | "reject" | "revise"; comments: string }>;
    /** A line for bash, or a program and its arguments, which are quoted for you. */
    exec(command: string | string[], options?: ExecOptions): Promise<Outcome & { code?: number; output?: string }>;
    /** The value is the files that changed. A conflict changes none. */
    merge(from: InWorktree): Promise<Outcome<string[]> & { conflicts?: string[] }>;
    /** Names the worktrees to merge if a limit ends the run. Each call replaces the last, and a resume takes them back. */
    keep(from: InWorktree[]): void;
    /** With `options`, the flow is one step with a journal of its own, and all of it works in the step's worktree. */
    flow<T = unknown>(nameOrPath: string, args?: unknown, options?: FlowOptions): Promise<Outcome<T> & InAttempt>;
    /** Steps that are replayed apart from all others, whenever the attempt of this name and number is made again. */
    attempt<T>(
      name: string,
      number: number,
      body: (wf: Wf) => T | Promise<T>,
      answer?: { question: Question; text: string },
    ): Promise<T>;
    /** Steps that no later process replays. */
    afresh<T>(body: (wf: Wf) => T | Promise<T>): Promise<T>;
    /** The backlog as it is now. With `since`, once it has another version; the flow may return meanwhile. */
    backlog(since?: string): Promise<Backlog>;
    /** Under --plan, appends to the backlog's file the items that it lacks. */
    addItems(items: NewItem[]): Promise<Outcome<undefined>>;
    /** The items as earlier processes last recorded them. */
    items<State>(): Array<Item<State>>;
    recordItem(item: Item): void;
    /** Stores a value, which `recall` gives to later processes. */
    remember(value: unknown): void;
    recall<T>(): T | null;
    git: Git;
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
