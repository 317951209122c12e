import { buildFixtures } from './fixtures.mjs';

export default function setup() {
  buildFixtures();
}
