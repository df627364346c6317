# Ratings from recorded battles. It needs no model and no judge. The votes are made up.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: arena-votes}
spec:
  evaluators:
    - label: votes
      evalType: arena
      dataset:
        uri: data/votes.csv
        keys: {modelA: left, modelB: right, question: prompt}
      arena: {anchor: medium}
  gates:
    - {evaluator: votes, metric: elo, group: large, min: 1000}
  output: {uri: ../results}
