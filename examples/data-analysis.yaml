# The model answers questions about a table by running Python in the sandbox.
# This one is too small to get far: name a stronger model to see right answers.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: data-analysis}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  evaluators:
    - label: bakery
      evalType: data_analysis
      dataset: {uri: data/bakery-questions.jsonl}
      generation: {maxTokens: 48}
      agent: {maxSteps: 3}
  output: {uri: ../results}
