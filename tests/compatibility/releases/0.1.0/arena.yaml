apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: arena}
spec:
  judge: {name: judge, endpoint: {url: "http://127.0.0.1:29/v1"}}
  output: {uri: store}
  evaluators:
    - {label: chat, evalType: arena, dataset: {uri: responses.jsonl}}
