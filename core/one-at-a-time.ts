import pLimit, { type LimitFunction } from "p-limit";

const queues = new Map<string, LimitFunction>();

/** Runs `task` once the earlier tasks with this key have ended, well or not. A key's queue is never forgotten. */
export function oneAtATime<Result>(key: string, task: () => Promise<Result>): Promise<Result> {
  const queue = queues.get(key) ?? pLimit(1);
  queues.set(key, queue);
  return queue(task);
}
