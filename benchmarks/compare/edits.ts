const request = (change, code) =>
  `${change} Reply with the whole edited file and nothing else.\n\n\`\`\`\n${code}\`\`\``;

/** Requests for a small edit of a file. Each round takes the next. */
export const EDITS = [
  request(
    "Rename the variable `total` to `subtotal` in this file.",
    `def invoice(items, tax_rate, discount=0):
    total = 0
    for item in items:
        if item.quantity <= 0:
            raise ValueError(f"bad quantity for {item.name}")
        total += item.price * item.quantity
    if discount > 0:
        total -= total * discount
    tax = round(total * tax_rate, 2)
    return {"net": total, "tax": tax, "gross": total + tax}
`,
  ),
  request(
    "Make `pop` throw an error when the queue is empty.",
    `export class Queue {
  constructor(limit) {
    this.items = [];
    this.limit = limit;
  }

  push(item) {
    if (this.items.length >= this.limit) return false;
    this.items.push(item);
    return true;
  }

  pop() {
    return this.items.shift();
  }

  get size() {
    return this.items.length;
  }
}
`,
  ),
  request(
    "Change the type of the indices and the count from int to long.",
    `int find(const double *values, int count, double wanted) {
    int low = 0;
    int high = count - 1;
    while (low <= high) {
        int middle = low + (high - low) / 2;
        if (values[middle] == wanted) return middle;
        if (values[middle] < wanted) low = middle + 1;
        else high = middle - 1;
    }
    return -1;
}
`,
  ),
];
