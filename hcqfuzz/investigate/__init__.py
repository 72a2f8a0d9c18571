"""From a failure to something a maintainer can fix."""
