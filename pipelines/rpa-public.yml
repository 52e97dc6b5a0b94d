# For an Evaluation with return_epochs=True, as mtml-public.yml is.
name: rpa-public
paradigms: []
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: rpa
      cohort: public
      classes: [left_hand, right_hand]
