# Sends shop.example.com to the Service `storefront`, which selects no pods here.
# The ControlPlane must name a Gateway first: see docs/domainmapping.md.
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  ports: [{port: 80}]
---
apiVersion: serving.knative.dev/v1beta1
kind: DomainMapping
metadata:
  name: shop.example.com
spec:
  ref: {apiVersion: v1, kind: Service, name: storefront}
