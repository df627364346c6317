# Fixed classes over a CSV file. The summary holds a confusion matrix.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: classification}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: sentiment
      evalType: key3_q_choices_a
      classes: [negative, positive]
      metrics: [MulticlassAccuracy, BinaryF1Score]
      dataset:
        uri: data/reviews.csv
        keys: {label: sentiment}
      prompt:
        template: "Review: {{ review }}\nThe sentiment of this review is"
  output: {uri: ../results}
