// Draws the CPU time of one process table read against the process count, as SVG. Both axes are logarithmic.
import { formatNumber } from '../../src/bench/format-number.ts';
import { READER_CPU_TIMES } from './tables.mjs';

const [WIDTH, HEIGHT] = [760, 460];
const PLOT = { left: 70, right: 520, top: 50, bottom: 405 };
const LINE_HEIGHT = 15;

const isPlotted = (name) => !/floor|lsof|holders/.test(name);
const getColour = (name) => (name.startsWith('Gleaner') ? '#1a7f37' : name.startsWith('ps,') ? '#bc4c00' : '#6e7781');

const createLogScale = (min, max, from, to) => (value) =>
  Math.round(from + ((to - from) * Math.log(value / min)) / (Math.log(max / min) || 1));

const createTextElement = (x, y, content, attributes = '') => `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;

/** The configurations in `results` must differ only in `size`, in ascending order. */
export function drawChart(results) {
  const sizes = results.map(({ configuration }) => configuration.size);
  const series = Object.entries(READER_CPU_TIMES)
    .filter(([name]) => isPlotted(name))
    .map(([name, getCpuTime]) => {
      const points = results.map(({ configuration, measurements }) => ({
        size: configuration.size,
        ms: getCpuTime(measurements),
      }));
      return { name, points: points.filter(({ ms }) => ms > 0) };
    })
    .filter(({ points }) => points.length > 0)
    .sort((left, right) => right.points.at(-1).ms - left.points.at(-1).ms);
  const powers = series.flatMap(({ points }) => points.map(({ ms }) => Math.log10(ms)));
  const [low, high] = [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))];
  const x = createLogScale(sizes[0], sizes.at(-1), PLOT.left + 15, PLOT.right - 15);
  const y = createLogScale(10 ** low, 10 ** high, PLOT.bottom, PLOT.top);

  const grid = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step)).flatMap((ms) => [
    `<path d="M${PLOT.left} ${y(ms)}H${PLOT.right}" stroke="#d8dee4"/>`,
    createTextElement(PLOT.left - 8, y(ms) + 4, formatNumber(ms), 'text-anchor="end"'),
  ]);
  let labelY = 0;
  const lines = series.flatMap(({ name, points }) => {
    const colour = getColour(name);
    const path = points.map(({ size, ms }) => `${x(size)},${y(ms)}`).join(' ');
    labelY = Math.max(labelY + LINE_HEIGHT, y(points.at(-1).ms) + 4);
    return [
      `<polyline points="${path}" fill="none" stroke="${colour}" stroke-width="2"/>`,
      ...points.map(({ size, ms }) => `<circle cx="${x(size)}" cy="${y(ms)}" r="3" fill="${colour}"/>`),
      createTextElement(PLOT.right + 6, labelY, `${name} · ${formatNumber(points.at(-1).ms)}`, `fill="${colour}"`),
    ];
  });
  const title = 'CPU milliseconds for one look at the process table';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" font-family="sans-serif" font-size="13" fill="#24292f">`,
    `<title>${title}</title>`,
    `<rect width="${WIDTH}" height="${HEIGHT}" fill="#fff"/>`,
    createTextElement(PLOT.left, 28, `${title} (logarithmic)`, 'font-size="15" font-weight="bold"'),
    ...grid,
    ...sizes.map((size) =>
      createTextElement(x(size), PLOT.bottom + 20, size.toLocaleString('en-US'), 'text-anchor="middle"'),
    ),
    createTextElement((PLOT.left + PLOT.right) / 2, PLOT.bottom + 42, 'processes on the host', 'text-anchor="middle"'),
    ...lines,
    '</svg>\n',
  ].join('\n');
}
