"""What the `with_refs` method of a function from `vjp` takes and gives in place of references and gradients."""

from gradix._transforms.gradient_refs import DidntWant as DidntWant
from gradix._transforms.gradient_refs import DontWant as DontWant
from gradix._transforms.gradient_refs import GradRef as GradRef
from gradix._transforms.gradient_refs import GradValue as GradValue
