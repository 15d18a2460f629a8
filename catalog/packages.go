package catalog

import "bulkhead/catalog/install"

// PackageAccess lets sandboxes that are no build use the registries that builds do.
func (s *Service) PackageAccess() *install.Access { return s.installer.Access() }
