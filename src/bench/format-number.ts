const FORMAT = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });

/** Rounds `value` to three significant digits, the precision of the measurements. */
export const formatNumber = (value: number): string => FORMAT.format(value);
