
    presk_region *region = presk_begin_region(@threads@);
#ifdef _OPENMP
#pragma omp parallel num_threads(presk_region_threads(region))
#endif
    if (presk_leads(region)) {
@body@

        presk_end_region(region);
    }
