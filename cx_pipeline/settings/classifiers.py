"""`[[classifiers]]`: Grok patterns that turn one text field into a table."""

from cx_pipeline.settings.section import Section, check_table_name


class ClassifierSettings(Section, frozen=True, kw_only=True):
    name: str

    def __post_init__(self) -> None:
        check_table_name(self.name)
