"""The decider and the learner: engines run against a store."""
