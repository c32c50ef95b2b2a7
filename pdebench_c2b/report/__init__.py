"""Tables and plots. They read results and train nothing."""
