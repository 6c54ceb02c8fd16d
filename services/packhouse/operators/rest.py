"""The bodies of `/v1/apps`, as both the server and the client read them."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from packhouse.operators.builds import BuildFacts
from packhouse.operators.check import Verdict
from packhouse_shared.config.build import MAX_TARGETS
from packhouse_shared.config.schema import Name, problem
from packhouse_shared.operators.changes import Item
from packhouse_shared.operators.needs import PackageNeeds

MAX_MODELS = 1000
MAX_BUILDS = 1000


class NewApp(BaseModel, extra="forbid"):
    name: Name = Field(examples=["notes"])


class Packages(BaseModel, extra="forbid"):
    """Give one of the two."""

    build_id: str | None = Field(default=None, max_length=64, description="A build that succeeded.")
    packages: Annotated[list[PackageNeeds], Field(max_length=MAX_TARGETS)] = Field(
        default=[], description="What `packhouse ops list --json` prints for each package."
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if bool(self.build_id) == bool(self.packages):
            raise problem("give exactly one of build_id and packages")
        return self


class ModelVersion(Packages):
    version: Name | None = Field(default=None, description="By default the version of the packages.")


class AppModel(BaseModel):
    name: str
    version: str
    build_id: str | None
    packages: list[PackageNeeds]


class AppSummary(BaseModel):
    name: str
    created_at: datetime


class App(AppSummary):
    models: list[AppModel]


class Change(BaseModel):
    rebuild: bool = Field(description="Whether a file that the native build reads has changed.")
    added: list[Item]
    removed: list[Item]


class NewBuild(BuildFacts):
    operators: str | None = Field(default=None, description="The text of the list that it was built with.")
    from_app: bool = Field(default=False, description="It was built with the app's files as they are now.")

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.from_app and self.operators is not None:
            raise problem("give operators or from_app, not both")
        return self


class ShippedBuild(BuildFacts):
    build: str
    operators: list[str] | None = Field(default=None, description="The root operators that it links.")
    created_at: datetime


class Report(BaseModel):
    passed: bool = Field(description="False also when there was nothing to check.")
    verdicts: list[Verdict]

    @classmethod
    def of(cls, verdicts: list[Verdict]) -> Self:
        return cls(passed=bool(verdicts) and all(each.loads for each in verdicts), verdicts=verdicts)
