export const count = (value) => Math.round(value).toLocaleString("en");
export const decimal = (value) => (value >= 99.95 || value === 0 ? count(value) : value.toFixed(1));
export const percent = (share) => `${Math.round(100 * (share || 0))}%`;

export function bytes(value) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.max(1, value * 1.0005)) / 3)));
  return `${decimal(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}
