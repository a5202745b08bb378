/** Like `Promise.all` over `items.map`, with at most `limit` calls under way. After a failure, it starts no more. */
export async function mapConcurrently<Item, Result>(
  items: readonly Item[],
  limit: number,
  map: (item: Item, index: number) => Promise<Result>,
): Promise<Result[]> {
  const results = new Array<Result>(items.length);
  const failures: unknown[] = [];
  const entries = items.entries();
  const lane = async (): Promise<void> => {
    for (const [index, item] of entries) {
      if (failures.length > 0) return;
      results[index] = await map(item, index);
    }
  };
  // Every call has ended before this does, so the caller may close what they use.
  await Promise.all(Array.from({ length: limit }, () => lane().catch((error: unknown) => failures.push(error))));
  if (failures.length > 0) throw failures[0];
  return results;
}
