repo:
  namespace: hearsay
  api: v2.0
