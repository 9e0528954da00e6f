"""`tfwave models`."""

from tfwave.cli.terminal import print_table


def models() -> None:
    """List the trained models that come with tfwave: size, cost, training noise and scores.

    Example: tfwave models
    """
    from tfwave.evaluation.stored_results import HEADLINE_BENCHMARKS, StoredResults
    from tfwave.presets import DEFAULT, FAMILIES, PRESETS, find_preset
    from tfwave.reports.table import Row, Table

    stored, rows = StoredResults(), []
    for name, preset in PRESETS.items():
        # The stack and Bayer presets pass ordinary images to other networks, whose scores are not theirs.
        scores = [
            stored.find_score(name, benchmark, channels, sigma)
            if name == DEFAULT or find_preset(name, channels) is preset
            else None
            for benchmark, channels, sigma in HEADLINE_BENCHMARKS
        ]
        cells = [
            name,
            f"{preset.parameters / 1e6:.1f} M",
            f"{preset.weights.stat().st_size / 1e6:.1f}",
            f"{preset.multiply_adds / 1e3:,.0f} k",
            *(f"{score['psnr']:.2f}{'*' * (score['mode'] == 'bare')}" if score else "-" for score in scores),
        ]
        rows.append(Row(cells))
    note = (
        "MACs are multiply-adds per pixel. Scores are PSNR in dB: at sigma 25 on Set12\n"
        "and CBSD68, on real camera noise for CC15 and PolyU, and on fluorescence\n"
        "microscopy for FMD. They include the safeguards unless marked * (bare)."
    )
    columns = ["Model", "Params", "MB", "MACs", *(name for name, _, _ in HEADLINE_BENCHMARKS)]
    print_table(Table("Presets", columns, rows, note))
    print(f"The default is {DEFAULT}. These names select a preset by the image:")
    for name, members in FAMILIES.items():
        if name == DEFAULT or members != FAMILIES[DEFAULT]:
            print(f"  {name}: {', '.join(dict.fromkeys(members.values()))}")
    print("\nTraining noise:")
    for name, preset in PRESETS.items():
        print(f"  {name:13} {preset.noise}")
