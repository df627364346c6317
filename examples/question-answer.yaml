# key2_qa, with scores for each topic and examples from the same topic.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: question-answer}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: questions
      evalType: key2_qa
      metrics: [math_verify, exact_match]
      dataset: {uri: data/questions.jsonl}
      prompt:
        fewShot: {uri: data/solved-questions.jsonl, count: 2, matchOn: topic}
      generation: {maxTokens: 16, stop: ["\n"]}
      groupBy: topic
  output: {uri: ../results}
