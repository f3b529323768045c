// The module `bogie`, and the other end of the bridge. Every operator but those that only join promises is in Rust.

const askRust = globalThis.bogieAsk;
delete globalThis.bogieAsk;

const waiting = new Map();
let tickets = 0;
let flow;
let clock = null;

function ask(op, at, args, ticket) {
  const plain = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  const { value, error } = JSON.parse(askRust(JSON.stringify({ op, at, args, ticket }, plain)));
  if (error !== undefined) throw new Error(error);
  return value;
}

function step(op, at, ...args) {
  const ticket = tickets++;
  // The error is made now, so that its stack has the line of the call.
  const origin = new Error();
  ask(op, at, args, ticket);
  const { promise, resolve, reject } = Promise.withResolvers();
  waiting.set(ticket, { promise, resolve, reject, origin, isWatch: op === "backlog" && args[0] !== undefined });
  return promise;
}

/** `ready` settles once the session exists, since a fork waits for its source's answer. */
function session(place, number, ready) {
  const then = (work) => (ready ? ready.then(work) : work());
  return {
    ask: (prompt, options = {}) => then(() => step("ask", place(), prompt, options, number)),
    compact: () => then(() => step("compact", place(), number)),
    fork() {
      const fork = ask("session", place(), []);
      return session(
        place,
        fork,
        then(() => step("fork", place(), number, fork)),
      );
    },
  };
}

async function parallel(thunks, { limit = Infinity } = {}) {
  const tasks = [...thunks];
  if (!tasks.every((task) => typeof task === "function")) {
    throw new TypeError("`parallel` takes functions, as in () => wf.agent(…), so that it can decide when each starts");
  }
  if (!(limit >= 1)) throw new RangeError("`limit` must be at least 1");
  const results = new Array(tasks.length);
  let next = 0;
  const worker = async () => {
    try {
      while (next < tasks.length) {
        const index = next++;
        results[index] = await tasks[index]();
      }
    } catch (error) {
      next = tasks.length;
      throw error;
    }
  };
  await Promise.all(Array.from({ length: Math.min(limit, tasks.length) }, worker));
  return results;
}

function pipeline(items, ...stages) {
  const through = (item, index) => async () => {
    let value = item;
    for (const stage of stages) value = await stage(value, item, index);
    return value;
  };
  return parallel([...items].map(through));
}

const words = (parts) => parts.map((part) => (typeof part === "string" ? part : JSON.stringify(part))).join(" ");
const log = (...parts) => void ask("log", 0, [words(parts)]);

const GIT = ["head", "checkout", "commit", "combine", "check", "land", "missing", "deleteBranch", "pullRequest"];

function operators(base) {
  let at = base;
  return {
    agent: (prompt, options = {}) => step("agent", at, prompt, options),
    agentSession: (options = {}) => session(() => at, ask("session", at, [options])),
    parallel,
    pipeline,
    compact: (outcomes) => [...outcomes].filter((outcome) => outcome?.ok).map((outcome) => outcome.value),
    budget: async (limits, body) => body(operators(ask("budget", at, [limits]))),
    spent: () => ask("spent", at, []),
    remaining() {
      const { tokens, cost } = ask("remaining", at, []);
      return { tokens: tokens ?? Infinity, cost: cost ?? Infinity };
    },
    human: (question, options = {}) => step("human", at, question, options),
    gate: (question, options = {}) => step("gate", at, question, options),
    exec: (command, options = {}) => step("exec", at, command, options),
    merge: (outcome) => step("merge", at, outcome?.worktree ?? outcome),
    keep: (outcomes) => void ask("keep", at, [[...outcomes].map((outcome) => outcome?.worktree)]),
    flow: (name, args = {}, options) => step("flow", at, name, args, options),
    attempt: async (name, number, body, answer) => body(operators(ask("attempt", at, [name, number, answer]))),
    afresh: async (body) => body(operators(ask("afresh", at, []))),
    items: () => ask("items", at, []),
    recordItem: (item) => void ask("recordItem", at, [item]),
    remember: (value) => void ask("remember", at, [value]),
    recall: () => ask("recall", at, []),
    backlog: (since) => step("backlog", at, since),
    addItems: (items) => step("addItems", at, items),
    git: Object.fromEntries(GIT.map((op) => [op, (options) => step("git", at, { ...options, op })])),
    phase(name, body) {
      if (body) return body(operators(ask("phase", at, [name])));
      at = ask("phase", base, [name]);
    },
    log,
    stop(reason) {
      ask("stop", at, [reason]);
      throw new Error("the flow has stopped");
    },
  };
}

/** Makes the clock and the random numbers the same in every process that runs the flow. */
function freeze(seed) {
  Math.random = () => {
    seed = (seed + 0x9e3779b9) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  };
  const began = clock;
  Date.now = () => clock;
  globalThis.performance = { now: () => clock - began };
  globalThis.Date = new Proxy(Date, {
    construct: (target, args, made) => Reflect.construct(target, args.length ? args : [clock], made),
    apply: (target) => new target(clock).toString(),
  });
}

async function load(file) {
  const module = await import(file);
  flow = module.default ?? module;
  if (typeof flow.run !== "function") {
    throw new Error("a flow needs `export default defineFlow({ meta, async run(wf, args) { … } })`");
  }
  const functions = ["prepare", "id", "run", "present", "report"];
  const unknown = Object.keys(module.default ?? {}).find((key) => key !== "meta" && !functions.includes(key));
  if (unknown) throw new Error(`unknown key \`${unknown}\`; a flow has meta, ${functions.join(", ")}`);
  return { meta: flow.meta ?? {}, functions: functions.filter((name) => flow[name] !== undefined) };
}

async function finish(work) {
  try {
    const result = await work();
    // A step that nobody waits for is paid for all the same, and its error would be lost.
    const open = () => [...waiting.values()].filter(({ isWatch }) => !isWatch).map(({ promise }) => promise);
    while (open().length) await Promise.all(open());
    ask("return", 0, [result]);
  } catch (error) {
    const known = error instanceof Error;
    ask("throw", 0, [
      known ? (error.name === "Error" ? error.message : String(error)) : words([error]),
      known ? error.stack : "",
    ]);
  }
}

globalThis.console = { log, info: log, warn: log, error: log, debug: log };

globalThis.bogieHandle = (text) => {
  const message = JSON.parse(text);
  clock = message.now;
  if (message.load) {
    if (message.seed !== null) freeze(message.seed);
    finish(() => load(message.load));
  } else if (message.call) {
    finish(() => flow[message.call](...(message.call === "run" ? [operators(0)] : []), ...message.args));
  } else {
    const { resolve, reject, origin } = waiting.get(message.settle);
    waiting.delete(message.settle);
    if (message.error === undefined) resolve(message.value);
    else reject(Object.assign(origin, { message: message.error }));
  }
};

export const defineFlow = (definition) => definition;
