"""A scratch module on which torch compiles custom values' code, to copy into the model."""

import io

from bundler.targets.torchscript import private
from bundler.targets.torchscript.copies import loaded_archive
from bundler.targets.torchscript.editor import Editor
from bundler.targets.torchscript.grafting import operator_version, strip_bundle
from bundler.targets.torchscript.stand_ins import workbench_archive
from bundler.targets.torchscript.zips import Archive
from inflaters.errors import InvalidValueError, ModelError
from mobile_runtime.formats.torchscript import ScriptInfo
from mobile_runtime.manifest import Helper
from mobile_runtime.support import cause, torch_errors

_USAGE = "Pass one function of one argument, or an expression in which {} stands for the value."


class Workbench:
    def __init__(self, model: ScriptInfo, archive: Archive, *, whole: bool) -> None:
        """With `whole`, load the model.

        Otherwise make an empty module with its name and signatures.
        """
        self._model, self._version = model, operator_version(archive)
        if whole:
            archive = archive.copy()
            strip_bundle(archive, nested={}, had_self_test=model.has_self_test, keep_debug=False)
        else:
            own = Editor(archive).methods
            archive = workbench_archive(
                archive, (x for x in model.signatures.values() if x.name in own)
            )
        self._module = loaded_archive(archive)

    def define(self, helper: Helper, place: str) -> None:
        try:
            private.define(self._module, helper.source + "\n", inline=True)
        except torch_errors() as error:
            reason = "it has several functions" if "\ndef " in helper.source else cause(error)
            raise InvalidValueError(
                f"The custom source for {place} does not compile: {reason}. {_USAGE}"
            ) from error
        if len(private.method(self._module, helper.name).schema.arguments) != 2:
            raise InvalidValueError(f"The custom source for {place} has other arguments. {_USAGE}")

    def types(self, name: str) -> tuple[str, str]:
        """Return what a helper takes, and what it gives."""
        schema = private.method(self._module, name).schema
        return schema.arguments[1].type.annotation_str, schema.returns[0].type.annotation_str

    def export(self, *, lite: bool) -> Editor:
        archive = Archive.read(io.BytesIO(private.serialise(self._module, lite=lite)), "the code")
        self._check_operators(operator_version(archive))
        return Editor(archive)

    def _check_operators(self, version: int) -> None:
        """Raise if the helpers' operator version would change what the model's operators do."""
        called = {name.partition(".")[0] for name in self._model.container.all_operators()}
        if clash := sorted(called & private.changed_operators(self._version, version)):
            raise ModelError(
                f"{self._model.path} needs the old meaning of {clash[0]}, and the source of a "
                "custom value needs today's meaning of operators. Add the samples with --companion."
            )
