# For an Evaluation with return_epochs=True, as mtml-public.yml is.
name: mdwm-public
paradigms: []
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: mdwm
      cohort: public
      classes: [left_hand, right_hand]
