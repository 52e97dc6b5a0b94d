# The public cohort needs channel names, which MOABB gives only to an Evaluation with return_epochs=True.
# moabb.benchmark gives none, so no paradigm is listed, and it passes over this file. See docs/moabb.md.
name: mtml-public
paradigms: []
pipeline:
  - name: MultitaskDecoder
    from: bci_mtml
    parameters:
      cohort: public
      classes: [left_hand, right_hand]
