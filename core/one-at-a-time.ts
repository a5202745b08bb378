const queues = new Map<string, Promise<unknown>>();

/** Runs `task` once the earlier tasks with this key have ended, well or not. */
export function oneAtATime<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
  const result = (queues.get(key) ?? Promise.resolve()).then(task);
  const ended = (): void => {
    if (queues.get(key) === tail) queues.delete(key);
  };
  const tail: Promise<void> = result.then(ended, ended);
  queues.set(key, tail);
  return result;
}
