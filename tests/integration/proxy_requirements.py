"""Print what `litellm[proxy]` needs, but for its commercially licensed add-on, which no test uses."""

from importlib.metadata import requires

from packaging.requirements import Requirement

for requirement in map(Requirement, requires("litellm")):
    in_proxy = requirement.marker and requirement.marker.evaluate({"extra": "proxy"})
    if in_proxy and requirement.name != "litellm-enterprise":
        requirement.marker = None
        print(requirement)
