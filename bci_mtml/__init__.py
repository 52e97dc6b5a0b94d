"""Motor-imagery decoding with one metric shared across subjects and a small part for each."""

__version__ = "0.1.0"
