"""What each worker would work out for itself, done once before they are forked."""

import gc

from trainlab.components import user_code
from trainlab.runtime.inputs import providers

providers()
user_code.users_modules()
gc.freeze()
