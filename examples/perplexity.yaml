# key1_text_score: how likely the model finds each text.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: perplexity}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: passages
      evalType: key1_text_score
      metrics: [ppl, word_ppl, bits_per_byte]
      dataset: {uri: data/passages.jsonl}
  output: {uri: ../results}
