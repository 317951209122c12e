/** Formats `ms` in its two largest units: `850ms`, `12s`, `3m05s`, `2h10m`, `4d02h`. */
export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  const formatTwoUnits = (total: number, base: number, majorUnit: string, minorUnit: string) =>
    `${Math.floor(total / base)}${majorUnit}${String(total % base).padStart(2, '0')}${minorUnit}`;
  if (seconds < 3600) return formatTwoUnits(seconds, 60, 'm', 's');
  if (seconds < 86_400) return formatTwoUnits(Math.floor(seconds / 60), 60, 'h', 'm');
  return formatTwoUnits(Math.floor(seconds / 3600), 24, 'd', 'h');
}

export function formatBytes(bytes: number): string {
  const megabytes = bytes / 2 ** 20;
  return megabytes < 1000 ? `${megabytes.toFixed(megabytes < 10 ? 1 : 0)} MB` : `${(megabytes / 1024).toFixed(1)} GB`;
}
