package cli

func slackenTimers() {}
