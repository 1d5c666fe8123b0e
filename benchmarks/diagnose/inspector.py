"""python -m benchmarks.diagnose.inspector: what ExecuTorch's Inspector shows of MiniLM in int8.

It needs the model to be lowered again, with an ETRecord.
"""

import tempfile
from pathlib import Path

from benchmarks.diagnose import networks


def main() -> None:
    from executorch.devtools import Inspector
    from executorch.runtime import Runtime

    made, x = (
        networks.lowering("minilm", "int8", generate_etrecord=True),
        networks.inputs("minilm")[1],
    )
    with tempfile.TemporaryDirectory() as folder:
        record, dump, values = (str(Path(folder, name)) for name in ("record", "dump", "values"))
        etrecord = made.get_etrecord()
        etrecord.update_representative_inputs((x,))
        etrecord.save(record)
        program = Runtime.get().load_program(
            made.buffer, enable_etdump=True, debug_buffer_size=10**8
        )
        program.load_method("forward").execute([x])
        program.write_etdump_result_to_file(dump, values)
        gaps = Inspector(dump, etrecord=record, debug_buffer_path=values).calculate_numeric_gap(
            "SNR"
        )
    print(f"{len(gaps)} rows")
    print(gaps[["aot_ops", "runtime_ops", "gap"]].to_string(max_colwidth=70))


if __name__ == "__main__":
    main()
