# Installs the operator, evaluates, and promotes only when every run is Ready.
# `flux-system` is the GitRepository of your own repository, and the paths lie in it.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: evalrun, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./deploy/overlay
  interval: 1h
  # Pruning the CRDs would delete every run.
  prune: false
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: evaluations, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  # Your EvalRuns and EvalFleets.
  path: ./evaluations
  dependsOn: [{name: evalrun}]
  interval: 10m
  prune: true
  wait: true
  # Longer than an evaluation takes.
  timeout: 2h
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: serving, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  # What serves the model.
  path: ./serving
  dependsOn: [{name: evaluations}]
  interval: 10m
  prune: true
