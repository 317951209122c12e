import { testScenarios } from './suite.mjs';

testScenarios('runWithDaemon');
