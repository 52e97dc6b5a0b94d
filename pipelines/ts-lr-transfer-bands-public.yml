# For an Evaluation with return_epochs=True, as mtml-public.yml is.
name: ts-lr-transfer-bands-public
paradigms: []
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-transfer-bands
      cohort: public
      classes: [left_hand, right_hand]
