"""The learner's side: reads each bandit's log, trains its model and publishes it."""
