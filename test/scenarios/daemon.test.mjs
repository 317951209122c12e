import { testScenarios } from './suite.mjs';

testScenarios('daemon');
