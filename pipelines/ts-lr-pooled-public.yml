# For an Evaluation with return_epochs=True, as mtml-public.yml is.
name: ts-lr-pooled-public
paradigms: []
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-pooled
      cohort: public
      classes: [left_hand, right_hand]
