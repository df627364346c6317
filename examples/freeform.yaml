# freeform: open replies, checked by pattern and by keywords. One dataset holds conversations.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: freeform}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  evaluators:
    - label: instructions
      evalType: freeform
      metrics: [regex, keywords]
      dataset: {uri: data/instructions.jsonl}
      generation: {maxTokens: 40}
      gradeTruncated: true  # the limit is short on purpose
    - label: memory
      evalType: freeform
      dataset: {uri: data/conversations.jsonl}
      prompt: {system: Answer in one short sentence.}
      generation: {maxTokens: 24}
      gradeTruncated: true
  output: {uri: ../results}
