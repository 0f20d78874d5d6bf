// How many digits a number is shown with.

const LEAST_DIGITS = 4;
const MOST_DIGITS = 17;

// For values from `low` to `high`: enough to tell a thousandth of that range, and all before the point.
export function formatFor(low, high) {
  const largest = Math.max(Math.abs(low), Math.abs(high));
  const forRange = high > low ? Math.ceil(Math.log10(largest / (high - low))) + LEAST_DIGITS : MOST_DIGITS;
  return (value) => {
    const digits = Math.max(LEAST_DIGITS, forRange, Math.floor(Math.log10(Math.abs(value))) + 2);
    return String(Number(value.toPrecision(Math.min(digits, MOST_DIGITS))));
  };
}

export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
