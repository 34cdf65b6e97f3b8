"""From a method's arguments to a job: check them, declare the schema, bind the statistic."""
