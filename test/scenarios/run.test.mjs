import { testScenarios } from './suite.mjs';

testScenarios('run');
