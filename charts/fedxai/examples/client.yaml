# One organisation's release, in its own cluster. Install it together with members.yaml.
aggregator:
  enabled: false
  address: fedxai.example.org:8443
clients:
  - name: north
    # `fedxai data check` drafts the catalogue, which says what is on offer and what a person is.
    data: {claim: stays, file: stays.csv, catalogue: stays.catalogue.yaml}
    policy: {epsilon: 10, requireApproval: true}
