// Works off a backlog. The list lives in the run's journal and not in any model's context: each change to an item is
// recorded, and a later process goes on from those records.

import { defineFlow } from "bogie";
import type { Amount, Backlog, BacklogItem, InAttempt, Item, NewItem, Outcome, Question, Wf } from "bogie";

/** An item is parked when the merge queue has sent it back this often. */
const MOST_RETURNS = 4;
/** After this many conflicts the queue waits for an item, so that it cannot lose the race for ever. */
const PATIENT_AFTER = 2;
/** No new item is begun once this many in a row have failed a check of the run that fails without them too. */
const MOST_FAILURES_IN_A_ROW = 3;
/** Checks that take less time than this are run for each change alone, which then lands as a commit of its own. */
const BATCH_SECONDS = 1;
/** The merge queue's branch is pushed at the end, and at most this often before that. */
const PUSH_MILLISECONDS = 600_000;
/** How many of the last lines of a failed check a person is shown. */
const OUTPUT_LINES = 8;
const IF_BLOCKED = "Nobody reads along. If you cannot go on without a person, call `finish` with the status `blocked`.";
const REBASED = "Your workspace now has the latest work, with your change on top.";
const SUM_UP = "Then sum up your whole change.";

/** What the flow keeps with each item. Only `nextRound` may change what a round's steps are made from. */
interface Progress {
  /** The item's version, checks and retirements, as the backlog last had them. */
  version: string;
  checks: string[];
  retires: string[];
  issue: number | null;
  round: number;
  /** The commit that the item's workspace is a checkout of, and those whose changes are made in it first. */
  start?: string;
  apply?: string[];
  /** The workspace and the agent that this round goes on with, and what it is told. */
  worktree?: string;
  continues?: string;
  message?: string;
  /** The check of another item that this one broke. */
  broken?: string;
  answer?: { question: Question; text: string };
  /** What this round left for the next. */
  left?: { worktree?: string; continues?: string; cost: number };
  /** The checks of its last round. */
  tried?: string[];
  /** The files that had conflicts when the workspace was made. */
  conflicted?: string[];
  /** The cost of the earlier rounds since a person last stepped in, and how often the queue sent it back in those. */
  cost: number;
  returns: number;
  conflicts: number;
  /** True once it has used up its share of the run's budget. It then waits until the others have had theirs. */
  isDeferred?: boolean;
  /** The --item-cost at which it was parked. */
  stoppedAt?: number;
  /** True if it is parked with a commit that only has to land. */
  isReady?: boolean;
  /** True if it is parked by an error of git or of the machine. Its round is then replayed by the next process. */
  isInterrupted?: boolean;
  /** True if it has landed, and --into no longer has its commit. */
  isGone?: boolean;
  /** What a person is told of the ignored files that its commit lacks, and whether its agent has been told of them. */
  lacks?: string;
  knowsOfIgnored?: boolean;
  /** The check of the run that it failed, if that failed without it too. */
  blameless?: string;
  /** How often a person has had it begun again. Each failed try keeps its own branch. */
  retries?: number;
  /** The commit that has passed the queue's checks with this item in it. */
  landing?: string;
  /** The branches that it has made and that are still there. */
  branches: string[];
  statusBeforeDrop?: Item["status"];
}
type Tracked = Item<Progress>;

const clip = (text: string, most: number) => (text.length > most ? `${text.slice(0, most)}…` : text);
const unique = <T>(values: T[]) => [...new Set(values)];
const paragraphs = (...parts: Array<string | false | undefined>) => parts.filter(Boolean).join("\n\n");
const cause = (error: unknown) => (error instanceof Error ? error.message : String(error));

function must<T>(outcome: Outcome<T>): T {
  if (!outcome.ok) throw new Error(outcome.reason);
  return outcome.value;
}

/** The part of a branch's name that stands for an item. It has only letters, digits and `-`. */
function slug({ title, state }: Tracked): string {
  const words = `${state.issue ?? ""} ${title.replace(/\]\([^)]*\)/g, "")}`.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["item"];
  return [...words.join("-")].slice(0, 50).join("").replace(/-$/, "");
}

function taskOf({ title, text, issue }: BacklogItem): string {
  return [issue === null ? title : `Resolve issue #${issue}: ${title}`, text].join("\n\n").trim();
}

/** `text` without the words with which a commit closes an issue or skips CI. Only the user's own titles may have those. */
function defuse(text: string): string {
  return text
    .replace(/\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?=[\w./-]*#\d|GH-\d|https?:\S+\/issues\/)/gi, "$1 issue ")
    .replace(/\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]/gi, "($1)")
    .replace(/^skip-checks:/gim, "skip checks:");
}

/** What changed and what the checks proved. */
function account({ summary, proofs = [] }: Tracked): string {
  const lines = proofs.map(({ by, subject, passed, finding, reason }) => {
    const shown = by === "check" && finding ? ` (${[finding, reason?.split("\n")[0]].filter(Boolean).join(": ")})` : "";
    return `- The ${by} ${passed ? "passed" : "failed"}: ${clip(subject.replace(/\s+/g, " "), 200)}${shown}`;
  });
  const evidence = lines.join("\n") || "No check was run, so this rests on the model's word.";
  const wrapped = summary?.replace(/(?=.{73})(.{1,72}) /g, "$1\n");
  return defuse(paragraphs(wrapped, evidence));
}

const closes = ({ state }: Tracked) => state.issue !== null && `Closes #${state.issue}`;

/** What gives an item's next round a new checkout of the latest work, with the item's change made in it. */
const rebased = ({ commit }: Tracked) => ({ start: undefined, apply: commit ? [commit] : [], worktree: undefined });

const isFailed = (branch: string) => branch.startsWith("bogie-failed/");
const ownerOf = ({ key, state }: Tracked, branch: string) => (state.retries && isFailed(branch) ? `${key} ${state.retries}` : key);

/** The items, and what is done with each of them. */
class Scheduler {
  wf: Wf;
  backlog: Backlog;
  items: Map<string, Tracked>;
  entries = new Map<string, BacklogItem>();
  queue: MergeQueue;
  /** How many items are being worked on, and how many tasks of any kind are under way. */
  running = 0;
  busy = 0;
  pushes: Promise<void> = Promise.resolve();
  pushedAt = Date.now();
  change = Promise.withResolvers<void>();
  failure?: unknown;
  /** How many items have failed a check of the run since one last passed. */
  failuresInARow = 0;
  /** The check because of which no new item is begun. */
  hopelessCheck?: string;

  constructor(wf: Wf, backlog: Backlog) {
    this.wf = wf;
    this.backlog = backlog;
    this.items = new Map(wf.items<Progress>().map((item) => [item.key, item]));
    this.queue = new MergeQueue(this);
  }

  /** Takes up what earlier processes left. */
  async resume() {
    if (this.options.into) await this.queue.reconcile();
    this.withStatus("running").forEach((item) => this.update(item, { status: "pending" }));
    this.queue.waiting.push(...this.withStatus("queued"));
    this.take(this.backlog);
    for (const item of this.withStatus("parked")) {
      if (item.state.isReady) this.queue.add(item);
      else if (item.state.isInterrupted) this.update(item, { status: "pending" }, { isInterrupted: false });
      else if (this.failedOldCheck(item)) this.revise(item);
    }
    this.withStatus("complete").forEach((item) => this.finish(item));
    await this.wakeBlameless();
  }

  /** Goes on with the items that were parked by a check which failed without them too, and which now passes. */
  async wakeBlameless() {
    const passes = new Map<string, boolean>();
    for (const item of this.withStatus("parked")) {
      const check = item.state.blameless;
      if (check === undefined || !this.options.checks.includes(check)) continue;
      const { start } = await this.startAfter(this.wf, this.ancestors(item.key));
      const key = `${start} ${check}`;
      if (!passes.has(key)) passes.set(key, (await this.wf.git.check({ commit: start, checks: [check] })).ok);
      if (!passes.get(key)) continue;
      const message = `This check failed without your change too, and has been mended: ${check}\n${REBASED}\n\n${SUM_UP}`;
      this.nextRound(item, message, rebased(item));
    }
  }

  checksOf({ state }: Tracked): string[] {
    return unique([...this.options.checks, ...state.checks, ...(state.broken ? [state.broken] : [])]);
  }

  /** Whether the item has failed a check that the user has since taken back. */
  failedOldCheck(item: Tracked): boolean {
    const failed = item.question ? [] : (item.proofs ?? []).filter(({ by, passed }) => by === "check" && !passed);
    return failed.some(({ subject }) => item.state.tried?.includes(subject) && !this.checksOf(item).includes(subject));
  }

  /** The item's title for a commit or a pull request. */
  subject({ title, state }: Tracked): string {
    return state.issue === null && this.backlog.spec === null ? title : defuse(title);
  }

  /** Whether the user has changed the item since its round began. Its work is then not what they now ask for. */
  isOutdated({ key, state }: Tracked): boolean {
    return (this.entries.get(key)?.version ?? state.version) !== state.version;
  }

  /** Has the item's agent go on with the task as it is now. */
  revise(item: Tracked, state: Partial<Progress> = {}) {
    const entry = this.entries.get(item.key) as BacklogItem;
    const { title, version, checks, retires } = entry;
    const message = `The user has changed the task or its checks. It is now:\n\n${taskOf(entry)}\n\n${SUM_UP}`;
    item.title = title;
    if (item.state.left) return this.nextRound(item, message, { version, checks, retires, cost: 0, returns: 0, ...state });
    // The round has not ended. It keeps its checkout, with all that a cut-off agent has done there.
    const all = item.state.continues && paragraphs(item.state.message, message);
    this.update(item, { status: "pending" }, { version, checks, retires, message: all ?? item.state.message, ...state });
  }

  get options() {
    return this.backlog.options;
  }

  withStatus(...statuses: Array<Item["status"]>): Tracked[] {
    return [...this.items.values()].filter(({ status }) => statuses.includes(status));
  }

  update(item: Tracked, fields: Partial<Item>, state: Partial<Progress> = {}) {
    Object.assign(item, "status" in fields && { reason: null, question: null }, fields);
    Object.assign(item.state, state);
    this.wf.recordItem(item);
  }

  park(item: Tracked, reason: string, fields: Partial<Item> = {}, state: Partial<Progress> = {}) {
    this.update(item, { status: "parked", reason: clip(reason, 6000), ...fields }, state);
  }

  /** Has the item's agent go on in its workspace with `message`. */
  nextRound(item: Tracked, message: string | undefined, state: Partial<Progress> = {}, reason?: string) {
    const { round, left, cost } = item.state;
    const { worktree, continues } = left ?? item.state;
    const reset = { left: undefined, answer: undefined, stoppedAt: undefined, isReady: false, landing: undefined };
    Object.assign(item.state, { isInterrupted: false, blameless: undefined });
    const next = { round: round + 1, worktree, continues, message, cost: cost + (left?.cost ?? 0) };
    this.update(item, { status: "pending", reason }, { ...reset, ...next, ...state });
  }

  /** Brings the items up to date with the backlog, and with what people have replied. */
  take(backlog: Backlog) {
    this.backlog = backlog;
    this.entries = new Map(backlog.items.map((entry) => [entry.key, entry]));
    backlog.items.forEach((entry) => this.follow(entry));
    for (const item of this.withStatus("pending", "parked").filter(({ key }) => !this.entries.has(key))) {
      this.update(item, { status: "dropped", reason: item.reason, question: item.question }, { statusBeforeDrop: item.status });
    }
    for (const { key, text } of backlog.replies) {
      const item = this.items.get(key);
      if (item?.status === "parked") this.unpark(item, text);
    }
  }

  follow(entry: BacklogItem) {
    const { key, title, version, checks, retires, issue } = entry;
    const item = this.items.get(key);
    if (!item) {
      const state = { version, checks, retires, issue, round: 0, cost: 0, returns: 0, conflicts: 0, branches: [] };
      this.items.set(key, { key, title, status: "pending", state });
      return this.wf.recordItem({ key, title, status: "pending", state });
    }
    const { state, reason, question } = item;
    if (item.status === "dropped") this.update(item, { status: state.statusBeforeDrop, reason, question });
    // An agent at work keeps its task, and gets the new one when its round ends.
    if (item.status === "running" || item.status === "queued") return;
    const isEdited = version !== state.version;
    const retiresOthers = String(retires) !== String(state.retires);
    const isRetired = retires.some((other) => this.items.get(other)?.state.checks.includes(state.broken ?? ""));
    const fresh = { version, checks, retires, broken: isRetired ? undefined : state.broken };
    if (item.status === "parked" && state.isReady && !isEdited && retiresOthers) {
      this.queue.add(item, fresh);
    } else if ((isEdited || retiresOthers) && item.status !== "complete" && (state.start || state.round > 0)) {
      this.revise(item, fresh);
    } else if (isEdited || retiresOthers) {
      this.update(item, item.status === "parked" ? { title, status: "pending" } : { title }, fresh);
    } else if (item.status === "parked" && (state.stoppedAt ?? Infinity) < (this.options.item_cost ?? Infinity)) {
      this.update(item, { status: "pending" }, { stoppedAt: undefined });
    }
  }

  /** Goes on with a parked item: with a person's answer, or else from the start. */
  unpark(item: Tracked, text: string | null) {
    const counts = { cost: 0, returns: 0, conflicts: 0 };
    if (text !== null && item.question) {
      this.update(item, { status: "pending" }, { answer: { question: item.question, text } });
    } else if (text !== null) {
      this.nextRound(item, `The user says: ${text}\n\n${SUM_UP}`, counts);
    } else if (item.state.isReady && item.state.returns < MOST_RETURNS) {
      this.queue.add(item);
    } else {
      const nothing = { start: undefined, apply: undefined, worktree: undefined, continues: undefined };
      const branches = item.state.branches.filter((branch) => !isFailed(branch));
      const retries = (item.state.retries ?? 0) + 1;
      Object.assign(item, { commit: null, branch: null, change: null });
      this.nextRound(item, undefined, { ...counts, ...nothing, branches, retries, broken: undefined, lacks: undefined, knowsOfIgnored: false });
    }
  }

  /** Works until no item can go on. */
  async drain() {
    for (let isLastLook = false; ; ) {
      if (this.failure) throw this.failure;
      this.startItems();
      this.queue.start();
      if (this.busy > 0) {
        isLastLook = false;
        this.change = Promise.withResolvers();
        await this.change.promise;
      } else if (isLastLook) {
        return;
      } else {
        isLastLook = true;
        this.take(await this.wf.backlog());
      }
    }
  }

  async watch() {
    for (;;) {
      this.take(await this.wf.backlog(this.backlog.version));
      this.change.resolve();
    }
  }

  spawn(task: Promise<void>) {
    this.busy++;
    const ended = task.catch((error) => void (this.failure = error));
    ended.then(() => {
      this.busy--;
      this.change.resolve();
    });
  }

  /** The item that `item` has to wait for, if there is one. */
  obstacle({ key }: Tracked): Tracked | undefined {
    const earlier = this.entries.get(key)?.after.map((other) => this.items.get(other));
    return earlier?.find((other) => other && other.status !== "complete" && other.status !== "dropped");
  }

  startItems() {
    if (this.running >= this.options.jobs) return;
    const listed = this.backlog.items.flatMap(({ key }) => this.items.get(key) ?? []);
    let ready = listed.filter((item) => item.status === "pending" && !this.obstacle(item));
    if (this.hopelessCheck) ready = ready.filter(({ state }) => state.round > 0 || state.answer);
    if ([...ready, ...this.withStatus("running", "queued")].some(({ state }) => !state.isDeferred)) {
      ready = ready.filter(({ state }) => !state.isDeferred);
    }
    // Work that has begun comes first.
    ready.sort((one, other) => Math.sign(other.state.round) - Math.sign(one.state.round));
    for (const item of ready) {
      if (this.running >= this.options.jobs) break;
      if (item.state.conflicts >= PATIENT_AFTER && !this.queue.holdFor(item)) continue;
      this.running++;
      this.update(item, { status: "running" });
      this.spawn(this.work(item));
    }
  }

  /** What the item's next round may spend: --item-cost, or about twice an even share of what the run has left. */
  share({ state }: Tracked): Partial<Amount> {
    const { item_cost } = this.options;
    if (item_cost !== null) return { cost: Math.max(0, item_cost - state.cost) };
    const open = this.withStatus("pending", "running").length;
    if (state.isDeferred || open < 2) return {};
    const part = (left: number) => (Number.isFinite(left) ? (left * 2) / (open + 1) : undefined);
    const { tokens, cost } = this.wf.remaining();
    return { tokens: part(tokens) && Math.floor(part(tokens) ?? 0), cost: part(cost) };
  }

  /** The complete items that `item` comes after, directly or not, each before those that come after it. */
  ancestors(key: string, found = new Set<Tracked>()): Tracked[] {
    for (const other of this.entries.get(key)?.after.flatMap((earlier) => this.items.get(earlier) ?? []) ?? []) {
      if (found.has(other) || other.status !== "complete") continue;
      this.ancestors(other.key, found);
      found.add(other);
    }
    return [...found];
  }

  /** Where a workspace that has the work of `earlier` starts. Work that conflicts is left for its agent to merge. */
  async startAfter(wf: Wf, earlier: Tracked[]): Promise<{ start: string; apply: string[] }> {
    const head = must(await wf.git.head());
    const commits = this.options.into ? [] : earlier.flatMap(({ commit }) => commit ?? []);
    if (commits.length === 0) return { start: head, apply: [] };
    const message = "Merge the work that this builds on";
    const merged = await wf.git.combine({ onto: head, commits, message, merge: true });
    return merged.ok || merged.status !== "conflict" ? { start: must(merged), apply: [] } : { start: head, apply: commits };
  }

  async work(item: Tracked) {
    try {
      await this.wf.phase(item.title, (wf) => this.round(wf, item));
    } catch (error) {
      this.park(item, `${cause(error)}\nThe same command tries that again, at no cost.`, {}, { isInterrupted: true });
    }
    this.running--;
    this.queue.release(item);
    const entry = this.entries.get(item.key);
    if (entry && item.status !== "complete") this.follow(entry);
  }

  /** One go of the item's agent or flow, and what follows from it. */
  async round(wf: Wf, item: Tracked) {
    const { state } = item;
    const task = taskOf(this.entries.get(item.key) as BacklogItem);
    if (state.start === undefined) {
      const { start, apply } = await this.startAfter(wf, this.ancestors(item.key));
      this.update(item, {}, { start, apply: [...apply, ...(state.apply ?? [])] });
    }
    const attempt = (wf: Wf) => wf.budget(this.share(item), (wf) => this.solve(wf, item, task));
    const { outcome, worktree, conflicted, cost } = await wf.attempt(item.key, state.round, attempt, state.answer);
    // An agent that has used up its attempts at the checks would stop again at once.
    const canContinue = !this.options.flow && outcome.limit !== "attempts";
    Object.assign(state, { conflicted, tried: this.checksOf(item) });
    Object.assign(state, { left: { worktree, continues: canContinue ? outcome.step : undefined, cost } });
    Object.assign(item, { proofs: outcome.proofs ?? [], evidence: outcome.evidence ?? "none" });

    if (outcome.ok) {
      this.failuresInARow = 0;
      this.hopelessCheck = undefined;
    }
    if (outcome.ok && this.isOutdated(item)) return this.revise(item);
    if (outcome.ok) return this.deliver(wf, item, worktree, outcome.value);
    if (outcome.question) return this.park(item, outcome.reason, { question: outcome.question }, { answer: undefined });
    const { item_cost } = this.options;
    const isAtBudget = outcome.limit === "tokens" || outcome.limit === "cost";
    if (isAtBudget && item_cost === null) {
      const reason = "it needs more than its share of the budget, and goes on when the others have had theirs";
      return this.update(item, { status: "pending", reason }, { isDeferred: true });
    }
    const reason = isAtBudget ? `another call could pass --item-cost ${item_cost}; raise that to go on` : this.explain(item, outcome.reason, outcome.obstacle);
    if (!isAtBudget) await this.countFailure(wf, item);
    const excuse = item.state.blameless && "That check fails without this item too. Once it passes, the same command goes on.";
    await this.setAside(wf, item, [reason, excuse].filter(Boolean).join("\n"), { stoppedAt: isAtBudget ? (item_cost ?? 0) : undefined });
  }

  /**
   * Starts no more items once several in a row have failed a check of the run that fails without them too. The whole
   * budget could otherwise go on one missing dependency.
   */
  async countFailure(wf: Wf, item: Tracked) {
    const check = item.proofs?.find(({ passed, subject }) => !passed && this.options.checks.includes(subject))?.subject;
    if (check === undefined) return;
    this.failuresInARow++;
    const atStart = await wf.git.check({ commit: item.state.start as string, checks: [check] });
    if (!atStart.failed) return;
    item.state.blameless = check;
    if (this.failuresInARow >= MOST_FAILURES_IN_A_ROW) this.hopelessCheck = check;
  }

  /** Why an item is parked, for a person. Its agent has ended for `reason`, and may have `said` what it needs. */
  explain({ state, proofs = [] }: Tracked, reason: string, said?: string): string {
    const failure = proofs.find(({ passed }) => !passed);
    const isOthers = state.broken !== undefined && failure?.subject === state.broken;
    const owner = isOthers && this.withStatus("complete").find((other) => other.state.checks.includes(failure.subject));
    const output = failure?.detail.split("\n").filter((line) => line.trim()) ?? [];
    return [
      said ?? reason,
      owner && `It breaks the check of "${owner.title}". If that is obsolete, add to this item: retires: ${owner.title}`,
      ...(failure && said === undefined ? [`The ${failure.by} failed: ${failure.subject}`, ...output.slice(-OUTPUT_LINES)] : []),
    ].filter(Boolean).join("\n");
  }

  /** The steps that are paid for. They are in an attempt, so a later process replays or resumes them. */
  async solve(wf: Wf, item: Tracked, task: string) {
    const { state } = item;
    let { worktree, conflicted = [] } = state;
    const notes = [state.continues === undefined && task, state.message];
    if (worktree === undefined) {
      const checkout = await wf.git.checkout({ commit: state.start as string, apply: state.apply });
      conflicted = must(checkout);
      worktree = checkout.worktree as string;
      const names = conflicted.join(", ");
      notes.push(names && `These files have conflicts with other work: ${names}. Resolve them, and keep what both sides meant.`);
    }
    const { flow, goal } = this.options;
    const check = this.checksOf(item);
    // With a check or a goal, the system prompt says this.
    notes.push(!flow && !goal && check.length === 0 && state.continues === undefined && IF_BLOCKED);
    const prompt = paragraphs(...notes);
    const options = {
      label: state.round === 0 ? "solve" : `solve, round ${state.round + 1}`,
      worktree: { worktree },
      check,
      guardChecks: this.backlog.spec !== null && state.checks.length > 0,
      goal: goal ?? undefined,
    };
    const outcome: Outcome<unknown> & InAttempt = flow
      ? await wf.flow(flow, { task: prompt }, options)
      : await wf.agent(prompt, { ...options, continues: state.continues, mayBlock: true });
    return { outcome, worktree, conflicted, cost: wf.spent().cost };
  }

  /** Commits the item's workspace to `branch`. With no change, the result has no `commit`. */
  async commit(wf: Wf, item: Tracked, branch: string, message: string, checks?: string[]) {
    const worktree = item.state.left?.worktree as string;
    const made = await wf.git.commit({ worktree, branch, owner: ownerOf(item, branch), message, checks });
    const commit = must(made);
    if (commit && made.branch) {
      Object.assign(item, { commit, branch: made.branch, change: made.change });
      item.state.branches = unique([...item.state.branches, made.branch]);
    }
    return { ...made, commit };
  }

  /** Deletes the branches of the item's earlier work, apart from the one that has it now. */
  async tidy(item: Tracked) {
    const old = item.state.branches.filter((branch) => branch !== item.branch);
    for (const branch of old) await this.wf.git.deleteBranch({ branch, owner: ownerOf(item, branch) });
    if (old.length > 0) this.update(item, {}, { branches: item.state.branches.filter((name) => !old.includes(name)) });
  }

  async deliver(wf: Wf, item: Tracked, worktree: string, answer: unknown) {
    item.summary = clip(typeof answer === "string" ? answer : JSON.stringify(answer ?? ""), 2000).trim();
    const message = paragraphs(this.subject(item), account(item), closes(item));
    const made = await this.commit(wf, item, `bogie/${slug(item)}`, message, this.checksOf(item));
    const changed = made.folder ? `only files that git ignores, in ${made.folder}` : "nothing";
    if (!made.commit) return this.park(item, `it changed ${changed}, and says: ${item.summary}`);
    const marked = made.markers?.filter((file) => item.state.conflicted?.includes(file)).join(", ");
    if (marked) return this.sendBack(wf, item, `These files still have conflict markers: ${marked}.`, { worktree });
    const [names, { clean, folder }] = [clip(made.ignored?.join(", ") || "files", 500), made];
    if (clean?.failed && !item.state.knowsOfIgnored) {
      const why =
        `Git ignores these files, so the commit of your change lacks them: ${names}\n` +
        `In a clean checkout of it, this check fails: ${clean.failed}\n${clean.output ?? ""}\n` +
        "If they belong to the change, move them or edit the ignore rules. Leave what a build makes.";
      return this.sendBack(wf, item, why, { worktree, knowsOfIgnored: true });
    }
    const failure = clean?.failed && `\`${clean.failed}\` fails in a clean checkout, and `;
    // After a return from the merge queue, the files are those of an earlier checkout.
    if (folder || made.ignored?.length) item.state.lacks = `${failure ?? ""}its commit lacks the ignored ${names}${folder ? `; see ${folder}` : ""}`;
    if (this.options.into) return this.queue.add(item);
    this.complete(item);
  }

  complete(item: Tracked, fields: Partial<Item> = {}) {
    this.update(item, { status: "complete", reason: item.state.lacks ?? null, ...fields });
    this.finish(item);
  }

  /** Gives a change back to its author, or parks it if that has happened too often. */
  async sendBack(wf: Wf, item: Tracked, why: string, state: Partial<Progress>) {
    const returns = item.state.returns + 1;
    const reason = `it is sent back: ${clip(why.split("\n")[0], 300)}`;
    if (returns <= MOST_RETURNS) return this.nextRound(item, `${why}\n\n${SUM_UP}`, { returns, ...state }, reason);
    const isReady = state.worktree === undefined;
    await this.setAside(wf, item, `it was sent back ${MOST_RETURNS} times. ${why}`, { isReady });
  }

  /** Parks an item, with its work on a branch that is labelled as failed. */
  async setAside(wf: Wf, item: Tracked, reason: string, state: Partial<Progress>) {
    const message = defuse(`Not finished: ${item.title}\n\n${clip(reason, 2000)}`);
    const unsaved = await this.commit(wf, item, `bogie-failed/${slug(item)}`, message).then(
      () => "",
      (error) => `\nIts work is on no branch: ${cause(error)}`,
    );
    // Work that is only in its checkout could not be brought to a later start.
    this.park(item, reason + unsaved, {}, unsaved ? { ...state, blameless: undefined } : state);
    await this.tidy(item);
  }

  /** What is left to do for a complete item. It is done again by each process until it has succeeded. */
  finish(item: Tracked) {
    if (item.state.branches.some((branch) => branch !== item.branch)) this.spawn(this.tidy(item));
    if (!this.options.pr && item.warning) this.update(item, { warning: null });
    if (!this.options.pr || item.pull_request || item.state.isGone) return;
    if (!this.options.into || Date.now() - this.pushedAt > PUSH_MILLISECONDS) this.publish(item);
  }

  unpushed(): Tracked[] {
    return this.withStatus("complete").filter((item) => !item.pull_request && !item.state.isGone);
  }

  /** Opens the pull request of one item, or that of the merge queue's branch. */
  publish(first: Tracked) {
    const { into } = this.options;
    this.pushedAt = Date.now();
    const open = async () => {
      const items = into ? this.unpushed() : [first];
      const earlier = this.entries.get(first.key)?.after.map((key) => this.items.get(key)) ?? [];
      const base = earlier.length === 1 && earlier[0]?.pull_request ? (earlier[0].branch ?? undefined) : undefined;
      const body = "Each commit says which items it holds, and what their checks proved.";
      // As a block of code, the model's words can mention nobody and load nothing.
      const quoted = paragraphs("The agent and its checks report:", account(first).replace(/\r/g, "").replace(/^/gm, "    "), closes(first));
      const opened = await this.wf.git.pullRequest(
        into
          ? { branch: into, title: `Land the backlog from ${into}`, body }
          : { branch: first.branch as string, title: this.subject(first), body: quoted, base },
      );
      for (const item of items) {
        const warning = opened.ok ? null : `it has no pull request: ${clip(opened.reason, 2000)}`;
        this.update(item, { pull_request: opened.ok ? opened.value : null, warning });
      }
    };
    this.pushes = this.pushes.then(open);
    this.spawn(this.pushes);
  }

  /** Pushes what has landed since the last push, and says why each item that has not begun is waiting. */
  async close() {
    const unpushed = this.unpushed();
    if (this.options.pr && this.options.into && unpushed.length > 0) this.publish(unpushed[0]);
    await this.pushes;
    for (const item of this.withStatus("pending")) {
      const obstacle = this.obstacle(item);
      const hopeless = this.hopelessCheck && `it waits, as the last items failed a check that fails without them too: ${this.hopelessCheck}`;
      const reason = obstacle ? `it comes after "${obstacle.title}", which is ${obstacle.status}` : hopeless;
      if (reason && reason !== item.reason) this.update(item, { reason });
    }
  }
}

/** Lands changes on --into. No commit gets there unless every check has passed on exactly that commit. */
class MergeQueue {
  scheduler: Scheduler;
  waiting: Tracked[] = [];
  isLanding = false;
  /** The item for which all landing waits. */
  holder?: Tracked;
  /** The keys of the items that are gone from the branch, and whose checks fail there. */
  obsolete: string[] = [];
  /** How long the checks last took. */
  seconds = 0;

  constructor(scheduler: Scheduler) {
    this.scheduler = scheduler;
  }

  add(item: Tracked, state: Partial<Progress> = {}) {
    this.scheduler.update(item, { status: "queued" }, { isReady: false, ...state });
    if (item === this.holder) this.waiting.unshift(item);
    else this.waiting.push(item);
  }

  /** Holds the records against the branch. A process may have died just as a change landed, and the user may have reset it. */
  async reconcile() {
    const { scheduler } = this;
    const { wf, options } = scheduler;
    must(await wf.git.head());
    const known = scheduler.withStatus("queued", "complete").filter(({ state }) => state.landing);
    const missing = new Set(must(await wf.git.missing({ commits: known.map(({ state }) => state.landing as string) })));
    for (const item of known) {
      const commit = item.state.landing as string;
      const isGone = missing.has(commit);
      const reason = `${options.into} no longer has its commit, ${commit.slice(0, 12)}`;
      if (!isGone && (item.status === "queued" || item.state.isGone)) {
        scheduler.update(item, { status: "complete", reason: item.state.lacks ?? null, branch: options.into, commit }, { isGone });
      } else if (isGone && item.status === "complete" && !item.state.isGone) {
        scheduler.update(item, { reason, branch: null, warning: null }, { isGone });
      }
    }
  }

  /** Lands nothing until `item` has had its round. It returns false if that cannot begin yet. */
  holdFor(item: Tracked): boolean {
    if (this.isLanding || this.holder || this.waiting.some(({ state }) => state.conflicts >= PATIENT_AFTER)) return false;
    this.holder = item;
    return true;
  }

  release(item: Tracked) {
    if (this.holder === item) this.holder = undefined;
  }

  start() {
    if (this.isLanding || this.holder || this.waiting.length === 0) return;
    const { wf, options } = this.scheduler;
    const batch = this.waiting.splice(0, this.seconds < BATCH_SECONDS ? 1 : options.batch);
    this.isLanding = true;
    this.scheduler.spawn(wf.phase("merge queue", (wf) => this.land(wf, batch)).finally(() => (this.isLanding = false)));
  }

  /** Each check that must pass with `batch` on the branch, once, and the landed item that it is of, if any. */
  checksWith(batch: Tracked[]): Map<string, Tracked | undefined> {
    const landed = this.scheduler.withStatus("complete");
    const retired = new Set([...this.obsolete, ...[...landed, ...batch].flatMap(({ state }) => state.retires)]);
    const own = [...batch.flatMap(({ state }) => state.checks), ...this.scheduler.options.checks];
    const checks = new Map<string, Tracked | undefined>(own.map((check) => [check, undefined]));
    for (const item of landed.filter(({ key }) => !retired.has(key))) {
      item.state.checks.filter((check) => !checks.has(check)).forEach((check) => checks.set(check, item));
    }
    return checks;
  }

  /** Lands `batch` as one commit. If that fails, each half gets its own try. */
  async land(wf: Wf, waiting: Tracked[]): Promise<void> {
    const { scheduler } = this;
    const batch = waiting.filter((item) => !scheduler.isOutdated(item));
    waiting.filter((item) => !batch.includes(item)).forEach((item) => scheduler.revise(item));
    const [first] = batch;
    if (!first) return;
    try {
      const [tip, checks] = [must(await wf.git.head()), this.checksWith(batch)];
      const commits = batch.map(({ commit }) => commit as string);
      const combined = await wf.git.combine({ onto: tip, commits, message: this.message(batch, checks.size) });
      const commit = combined.ok ? combined.value : undefined;
      const checked = commit ? await wf.git.check({ commit, checks: [...checks.keys()] }) : undefined;
      // Checks stop at the first that fails, so all of them take at least as long as a failure did.
      this.seconds = Math.max(checked?.seconds ?? 0, checked?.ok ? 0 : this.seconds);
      if (commit && checked?.ok) {
        if (batch.some((item) => scheduler.isOutdated(item))) return await this.land(wf, batch);
        batch.forEach((item) => scheduler.update(item, {}, { landing: commit }));
        const landed = await wf.git.land({ commit });
        if (!landed.ok && landed.status === "conflict") return void this.waiting.unshift(...batch);
        const fields = { branch: scheduler.options.into, commit: must(landed) };
        return batch.forEach((item) => scheduler.complete(item, fields));
      }
      if (batch.length > 1) {
        await this.land(wf, batch.slice(0, batch.length >> 1));
        return await this.land(wf, batch.slice(batch.length >> 1));
      }
      if (checked?.failed) return await this.blame(wf, first, tip, checked.failed, checked.output ?? "", checks);
      if (combined.ok || combined.status !== "conflict") return void must(checked ?? combined);
      const why = `Other work has landed, and your change conflicts with it in ${combined.conflicts?.join(", ")}.`;
      await this.sendBack(wf, first, why, { conflicts: first.state.conflicts + 1 });
    } catch (error) {
      for (const item of batch.filter(({ status }) => status === "queued")) {
        scheduler.park(item, `it cannot land: ${cause(error)}`, {}, { isReady: true });
      }
    }
  }

  message(batch: Tracked[], checks: number): string {
    const subjects = batch.map((item) => this.scheduler.subject(item));
    const parts = batch.map((item, index) => paragraphs(batch.length > 1 && subjects[index], account(item), closes(item)));
    const passed = checks > 0 && `Before it landed, this commit passed ${checks} check${checks > 1 ? "s" : ""}.`;
    return paragraphs(subjects.join("; "), ...parts, passed);
  }

  /** Sends back an item with which `check` failed, unless that is another item's and fails without it too. */
  async blame(wf: Wf, item: Tracked, tip: string, check: string, output: string, checks: Map<string, Tracked | undefined>) {
    const owner = checks.get(check);
    const whose = owner ? `the check of "${owner.title}"` : "a check";
    if (owner && !(await wf.git.check({ commit: tip, checks: [check] })).ok) {
      if (owner.state.isGone) {
        this.obsolete.push(owner.key);
        return void this.waiting.unshift(item);
      }
      throw new Error(`${whose} fails without this change too. Mend the branch, or retire that check: ${check}`);
    }
    const advice = owner ? " If the task makes that check obsolete, finish as blocked and say so." : "";
    const why = `On top of the work that has landed, your change fails ${whose}: ${check}\n${output}`.trimEnd();
    await this.sendBack(wf, item, `${why}\nMend that.${advice}`, owner ? { broken: check } : {});
  }

  sendBack(wf: Wf, item: Tracked, why: string, state: Partial<Progress>) {
    return this.scheduler.sendBack(wf, item, `${why}\n${REBASED}`, { ...rebased(item), ...state });
  }
}

const ITEMS = {
  type: "object",
  properties: {
    items: {
      type: "array",
      maxItems: 200,
      items: {
        type: "object",
        properties: {
          title: { type: "string", minLength: 1 },
          text: { type: "string" },
          check: { type: "string", minLength: 1 },
          after: { type: "array", items: { type: "string" } },
        },
        required: ["title", "text", "check", "after"],
        additionalProperties: false,
      },
    },
  },
  required: ["items"],
};
const HOW_TO_WRITE_ITEMS =
  "Each item goes to a fresh agent that sees the repository and that item alone, so its `text` must hold every " +
  "requirement that concerns it. Its `title` is one line, like no other. Its `check` is one line for bash that fails now " +
  "and passes once the item is done, such as a test that the item is to add. `after` has the titles of the items that it builds on.";

/** Has a planner list items, and puts in the backlog what `adds` makes of them. Returns their titles. */
async function listItems(wf: Wf, prompt: string, label: string, worktree: string, adds: (items: NewItem[]) => NewItem[]) {
  const planner = wf.agentSession({ role: "planner", label, schema: ITEMS, worktree: { worktree } });
  for (let tries = 1; ; tries++) {
    const listed = await planner.ask<{ items: NewItem[] }>(prompt);
    if (!listed.ok) throw new Error(`the ${label} failed: ${listed.reason}`);
    const items = adds(listed.value.items);
    const added = items.length > 0 ? await wf.addItems(items) : undefined;
    if (!added || added.ok) return listed.value.items.map(({ title }) => title);
    if (tries === 3) throw new Error(`the items of the ${label} cannot be used: ${added.reason}`);
    prompt = `Those items cannot be used: ${added.reason}\nGive all of them again.`;
  }
}

async function plan(wf: Wf, spec: string) {
  const checkout = await wf.git.checkout({ commit: must(await wf.git.head()) });
  must(checkout);
  const prompt = `Split this specification into items that can each be done and checked alone. ${HOW_TO_WRITE_ITEMS}\n\n${spec}`;
  const titles = await listItems(wf, prompt, "plan", checkout.worktree as string, (items) => items);
  if (titles.length === 0) throw new Error("the plan has no items");
}

/** Holds the finished work against the specification. Returns the titles of what is missing, which it `adds`. */
async function audit(wf: Wf, scheduler: Scheduler, spec: string, adds: boolean): Promise<string[]> {
  const done = scheduler.withStatus("complete");
  const ordered = new Set<Tracked>();
  done.forEach((item) => scheduler.ancestors(item.key, ordered) && ordered.add(item));
  const { start, apply } = await scheduler.startAfter(wf, [...ordered]);
  const checkout = await wf.git.checkout({ commit: start, apply });
  must(checkout);
  const titles = done.map(({ title }) => title);
  const prompt =
    "Audit this workspace against the specification below. Read the code and run what you can; take nobody's word. " +
    `List an item for each requirement that is not met, and none if all are. ${HOW_TO_WRITE_ITEMS}\n\n` +
    `These titles are taken: ${titles.join("; ")}\n\nThe specification:\n\n${spec}`;
  // Without a merge queue, an item sees only the work that it comes after.
  const after = (item: NewItem) => (scheduler.options.into ? item : { ...item, after: unique([...item.after, ...titles]) });
  return listItems(wf, prompt, "audit", checkout.worktree as string, (items) => (adds ? items.map(after) : []));
}

/** What the flow remembers of the plan and the audits. */
interface Planning {
  /** How often a planner or an auditor has failed. One that did gets a new attempt in the next process. */
  failures: number;
  audits: number;
  /** Stands for the work that was audited last, in which `missing` was not found. */
  result: string;
  missing: string[];
}

async function planningAttempt<T>(wf: Wf, planning: Planning, name: string, body: (wf: Wf) => Promise<T>): Promise<T> {
  try {
    return await wf.attempt(name, planning.failures, body);
  } catch (error) {
    wf.remember({ ...planning, failures: planning.failures + 1 });
    throw error;
  }
}

/** Audits each new result, and works off what is added. Returns what is still missing at the end. */
async function auditUntilWhole(wf: Wf, scheduler: Scheduler, planning: Planning): Promise<string[]> {
  for (;;) {
    const done = scheduler.withStatus("complete");
    const { spec, spec_version } = scheduler.backlog;
    const result = `${done.length} ${done.at(-1)?.commit} ${spec_version}`;
    if (spec === null || scheduler.withStatus("pending", "parked").length > 0 || done.length === 0) return [];
    if (result === planning.result) return planning.missing;
    const adds = planning.audits < scheduler.options.audits;
    const body = (wf: Wf) => wf.phase("audit", (wf) => audit(wf, scheduler, spec, adds));
    const missing = await planningAttempt(wf, planning, `audit ${result}`, body);
    wf.remember(Object.assign(planning, { audits: planning.audits + 1, result, missing }));
    await scheduler.drain();
  }
}

export default defineFlow({
  meta: {
    name: "work",
    description: "Works off a backlog: a fresh agent and workspace for each item, and a branch or a merge queue.",
    group: "Built in",
    input: {
      type: "object",
      // The format has Bogie read the backlog and allow `wf.git`.
      properties: {
        backlog: { type: "string", format: "backlog", description: "A Markdown task list, or a folder of specifications" },
      },
      required: ["backlog"],
      additionalProperties: false,
    },
  },
  run: (wf) =>
    wf.afresh(async (wf) => {
      const stop = (error: unknown) => wf.stop(cause(error));
      let backlog = await wf.backlog();
      const { spec, exists, options } = backlog;
      const planning = wf.recall<Planning>() ?? { failures: 0, audits: 0, result: "", missing: [] };
      if (spec !== null && !exists) {
        await planningAttempt(wf, planning, `plan ${spec}`, (wf) => wf.phase("plan", (wf) => plan(wf, spec))).catch(stop);
        backlog = await wf.backlog();
      }
      const scheduler = new Scheduler(wf, backlog);
      if (options.plan_only) {
        scheduler.take(scheduler.backlog);
        return wf.stop("the plan is written; edit it, and run this again without --plan-only");
      }
      await scheduler.resume();
      scheduler.watch().catch((error) => (scheduler.failure = error));
      await scheduler.drain();
      const missing = await auditUntilWhole(wf, scheduler, planning).catch((error) => new Error(cause(error)));
      await scheduler.close();
      if (missing instanceof Error) return stop(missing);
      if (scheduler.hopelessCheck) return wf.stop(`items fail a check that fails without them too: ${scheduler.hopelessCheck}`);
      if (missing.length > 0) return wf.stop(`the last audit still finds this missing: ${missing.join("; ")}`);
      const done = scheduler.withStatus("complete").length;
      return `${done} item${done === 1 ? " is" : "s are"} complete.`;
    }),
});
