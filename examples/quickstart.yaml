# A small real model on three kinds of row. `make demo` runs this.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: quickstart}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: science
      evalType: key3_q_choices_a
      metrics: [ll_choice_acc, ll_choice_acc_norm]
      dataset: {uri: data/science.jsonl}
    - label: questions
      evalType: key2_qa
      dataset: {uri: data/questions.jsonl}
      prompt:
        fewShot: {uri: data/solved-questions.jsonl, count: 4}
      generation: {maxTokens: 16, stop: ["\n"]}
    - label: passages
      evalType: key1_text_score
      dataset: {uri: data/passages.jsonl}
  output: {uri: ../results}
