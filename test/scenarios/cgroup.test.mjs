import { testScenarios } from './suite.mjs';

testScenarios('cgroup');
