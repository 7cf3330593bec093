package nodeview

import "github.com/trustctl/trustctl/config"

// KeptFiles lists the files that the agent rewrites when the fleet changes, and whose
// paths the settings give. Their levels show whether a stopped agent's store went back.
func KeptFiles(settings *config.Config) []string {
	paths := []string{settings.Snapshot.Path}
	if settings.KnownHosts.Enabled {
		paths = append(paths, settings.KnownHosts.Path)
	}
	if settings.KRL != nil {
		paths = append(paths, settings.KRL.Path)
	}
	if settings.Etcd != nil {
		paths = append(paths, settings.Etcd.CRL)
	}
	for _, bundle := range settings.Bundles {
		paths = append(paths, bundle.Path)
	}
	return paths
}
