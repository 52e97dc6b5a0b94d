name: ts-lr-pooled
paradigms:
  - LeftRightImagery
  - MotorImagery
pipeline:
  - name: ReferenceDecoder
    from: bci_mtml
    parameters:
      method: ts-lr-pooled
