apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: inspect}
spec:
  model: {name: scripted, revision: "1", endpoint: {url: "http://127.0.0.1:9/v1"}}
  evaluators:
    - inspect: {task: "s3://tasks/sums/task.py@sums"}
  output: {uri: store}
